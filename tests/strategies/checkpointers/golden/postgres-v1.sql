CREATE TABLE lite_agent_layout (version integer NOT NULL);
INSERT INTO lite_agent_layout VALUES (1);
CREATE TABLE lite_agent_sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, digest bytea NOT NULL UNIQUE,
    id bytea NOT NULL, head bigint NOT NULL, updated_at timestamptz NOT NULL
);
CREATE TABLE lite_agent_entries (
    session bigint NOT NULL REFERENCES lite_agent_sessions ON DELETE CASCADE,
    n bigint NOT NULL, entries bytea NOT NULL, PRIMARY KEY (session, n)
);
INSERT INTO lite_agent_sessions (digest, id, head, updated_at) VALUES (
    '\x0f5358f96a5366358be5077f689cfa8e47f371b31e17b2cab01c5aa93c17713c',
    '\x4164612fc3a9', 3, '2023-11-14 22:13:20Z'
);
INSERT INTO lite_agent_entries VALUES (1, 2, '\x7b22736179223a2268c3a96c6c6f2c2077c3b6726c64227d0a');
INSERT INTO lite_agent_entries VALUES (1, 3, '\x6e6f74204a534f4e0de280a8');
