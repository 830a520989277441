import { fileURLToPath } from "node:url";
import type { Target, Workload } from "../lab/enforcing.ts";
import { program } from "../lab/programs.ts";

// Steady streams of datagrams. The receiver's kernel counts them, so a starved listener cannot lose one.

const PULSE = fileURLToPath(new URL("pulse.js", import.meta.url));
const UDP_HEADER_BYTES = 8;

export interface Flow {
  name: string;
  from: Workload;
  to: Workload;
  at: Target;
}

const nft = async ({ node, enter }: Workload, ...args: string[]) =>
  node.machine.run([...enter, await program("nft"), ...args]);

/** Starts the flows. Each is known by the length of its datagrams, which survives any translation of addresses. */
export async function startFlows(flows: Flow[]) {
  const marked = flows.map((flow, n) => ({ ...flow, bytes: 100 + n }));
  const receivers = [...new Set(flows.map(({ to }) => to))];
  const senders = [...new Set(flows.map(({ from }) => from))];

  for (const receiver of receivers) {
    const rules = marked
      .filter(({ to }) => to === receiver)
      .map(({ bytes }) => `udp length ${bytes + UDP_HEADER_BYTES} counter;`);
    // This priority comes after any table that could drop them.
    const chain = `chain arrived { type filter hook input priority 10000; ${rules.join(" ")} }`;
    await nft(receiver, `table inet flows; delete table inet flows; table inet flows { ${chain}; }`);
  }
  const pulses = await Promise.all(
    senders.map((sender) => {
      const targets = marked.filter(({ from }) => from === sender).map(({ at, bytes }) => ({ ...at, bytes }));
      return sender.node.machine.start([...sender.enter, process.execPath, PULSE, JSON.stringify(targets)], {
        ready: ({ stdout }) => stdout.includes("sending"),
      });
    }),
  );

  return {
    stop: () => Promise.all(pulses.map((pulse) => pulse.stop())),
    /** Once they are stopped: by each flow's name, `all`, `none`, or how many of its datagrams have arrived. */
    async arrived() {
      const listings = await Promise.all(receivers.map((each) => nft(each, "list", "table", "inet", "flows")));
      return Object.fromEntries(
        marked.map(({ name, from, bytes }) => {
          const sent = Number(pulses[senders.indexOf(from)].stdout.split("\n")[1]);
          const counter = new RegExp(`udp length ${bytes + UDP_HEADER_BYTES} counter packets (\\d+)`);
          const count = Number(counter.exec(listings.join())?.[1]);
          return [name, count === 0 ? "none" : count === sent ? "all" : `${count} of ${sent}`];
        }),
      );
    },
  };
}
