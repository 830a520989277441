// node connections.js PORT accepts connections. With an IP after it, it opens as many as it can for a second, and
// prints their rate.
import { once } from "node:events";
import { connect, createServer } from "node:net";

const [port, ip] = process.argv.slice(2);
const AT_ONCE = 16;

if (ip === undefined) {
  createServer((socket) => socket.on("error", () => {}).resume()).listen(Number(port), () => console.log("listening"));
} else {
  const startedAt = performance.now();
  let count = 0;
  const open = async () => {
    for (; performance.now() - startedAt < 1_000; count++) {
      const socket = connect(Number(port), ip);
      await once(socket, "connect");
      // A reset leaves nothing in TIME_WAIT, which would use up the ports.
      socket.resetAndDestroy();
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, open));
  console.log((count * 1000) / (performance.now() - startedAt));
}
