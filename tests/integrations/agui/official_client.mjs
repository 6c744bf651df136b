// Goes through the example with AG-UI's own client, which refuses a stream that breaks the protocol.
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], headers: { Authorization: "Bearer demo" } });
let interrupts = [];
agent.subscribe({ onRunFinishedEvent: ({ event }) => void (interrupts = event.outcome.interrupts) });
agent.addMessage({ id: "m", role: "user", content: "Pay." });
await agent.runAgent();
const payload = { approved: true, editedArgs: { amount: 3 } };
await agent.runAgent({ resume: [{ interruptId: interrupts[0].id, status: "resolved", payload }] });
console.log(JSON.stringify({ threadId: agent.threadId, messages: agent.messages }));
