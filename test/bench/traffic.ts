// What enforcement costs packets: the same traffic on a node that enforces, and on its twin that has no agent.

import { program } from "../lab/programs.ts";
import { BULK_PORT, type Scene, SHORT_PORT } from "./enforcement.ts";
import { script } from "./rig.ts";
import { count, median, row } from "./rows.ts";

type Side = Scene["twin"];

/** Short rounds, so that whatever else the machine does falls on both nodes alike. */
const BULK = { rounds: 61, bytes: "256M" };
const CONNECTION_ROUNDS = 9;

export async function trafficRows({ lab, enforcing, twin }: Scene) {
  const [iperf, outside] = await Promise.all([program("iperf3"), lab.machine("outside")]);
  const ready = ({ stdout }) => /listening/i.test(stdout);
  const server = [iperf, "--server", "--forceflush", `--port=${BULK_PORT}`];
  await outside.start(server, { ready });
  for (const { machine, guarded, open } of [enforcing, twin]) {
    for (const { enter } of [guarded, open]) await machine.start([...enter, ...server], { ready });
    await machine.start([...guarded.enter, ...script("connections.js", SHORT_PORT)], { ready });
  }

  const megabits = async ({ machine }: Side, enter: string[], ip: string) => {
    const client = [iperf, `--client=${ip}`, `--port=${BULK_PORT}`, `--bytes=${BULK.bytes}`, "--json"];
    return JSON.parse(await machine.run([...enter, ...client])).end.sum_received.bits_per_second / 1e6;
  };
  /** The ratio is the median of those of the rounds. Their quartiles show how far to trust it. */
  const compare = async (name: string, rounds: number, measure: (side: Side) => Promise<number>) => {
    const [ours, limit]: number[][] = [[], []];
    for (let round = 0; round < rounds; round++) {
      for (const side of round % 2 ? [enforcing, twin] : [twin, enforcing]) {
        (side === twin ? limit : ours).push(await measure(side));
      }
    }
    const ratios = ours.map((value, round) => value / limit[round]).sort((a, b) => a - b);
    const [low, middle, high] = [1, 2, 3].map((quarter) => ratios[(quarter * rounds) >> 2].toFixed(2));
    const figures = [ours, limit].map((values) => count(Math.round(median(values)))).join(" against ");
    row(name, `${middle}x (${figures}; half of the rounds from ${low}x to ${high}x)`);
  };

  await compare("Mbit/s, governed", BULK.rounds, (side) => megabits(side, side.client.enter, side.guarded.ip));
  await compare("Mbit/s, ungoverned", BULK.rounds, (side) => megabits(side, side.client.enter, side.open.ip));
  await compare("Mbit/s, the node's own", BULK.rounds, (side) => megabits(side, [], outside.address));
  await compare("New connections a second, governed", CONNECTION_ROUNDS, ({ machine, client, guarded }) =>
    machine.run([...client.enter, ...script("connections.js", SHORT_PORT, guarded.ip)]).then(Number),
  );
}
