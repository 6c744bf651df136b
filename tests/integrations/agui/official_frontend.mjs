// AG-UI's own client runs a tool of its own, with an approval in the same turn, and shares a state.
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], initialState: { paid: 1 } });
const tools = [{ name: "paint", description: "Paint the page." }];
let outcome;
agent.subscribe({ onRunFinishedEvent: ({ event }) => void (outcome = event.outcome) });
agent.addMessage({ id: "m", role: "user", content: "Pay and paint." });
await agent.runAgent({ tools });
const resume = [{ interruptId: outcome.interrupts[0].id, status: "resolved", payload: true }];
await agent.runAgent({ tools, resume });
const [toolCallId] = outcome.pendingToolCallIds;
agent.addMessage({ id: "r", role: "tool", toolCallId, content: "Painted." });
await agent.runAgent({ tools });
console.log(JSON.stringify({ state: agent.state, said: agent.messages.map((it) => it.content) }));
