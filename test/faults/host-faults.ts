import { once } from "node:events";
import { connect } from "node:net";
import { until } from "../lab/until.ts";
import type { Fault } from "./run.ts";

// Faults around the replicas: their clock, and their readers.

const HOUR_MS = 3_600_000;

function clockJump(name: string, shiftMs: number): Fault {
  return {
    name: `clock ${name}`,
    async inject({ shiftClock, roles, workload }) {
      const { writer } = await roles();
      const answeredAt = async () => Date.parse((await writer.api.get("/v1/status")).sources[0].answeredAt);
      shiftClock(shiftMs);
      await workload.advance(3);
      await until(
        async () => Math.abs((await answeredAt()) - Date.now() - shiftMs) < HOUR_MS / 2,
        "the writer's clock to have jumped",
      );
      return () => shiftClock(0);
    },
  };
}

export const clockJumps = [
  clockJump("an hour ahead", HOUR_MS),
  clockJump("an hour back", -HOUR_MS),
  clockJump("two days ahead", 48 * HOUR_MS),
];

const READS = ["/v1/allocations", "/v1/sd/prometheus", "/v1/events"];

/** Each connection asks for more than its socket holds, and reads nothing. */
export const slowReaders: Fault = {
  name: "readers that never read",
  async inject({ replicas, workload }) {
    const sockets = replicas.flatMap(({ port }) =>
      READS.map((path) => {
        const accept = path === "/v1/events" ? "text/event-stream" : "application/json";
        const socket = connect(port, "127.0.0.1")
          .pause()
          .on("error", () => {});
        socket.write(`GET ${path} HTTP/1.1\r\nhost: localhost\r\naccept: ${accept}\r\n\r\n`.repeat(200));
        return socket;
      }),
    );
    await Promise.all(sockets.map((socket) => once(socket, "connect")));
    await workload.advance(3);
    return () => sockets.map((socket) => socket.destroy());
  },
};
