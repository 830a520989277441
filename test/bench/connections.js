// node connections.js PORT accepts connections. With an IP after it, it opens as many as it can for a second, and
// prints their rate.
import { once } from "node:events";
import { connect, createServer } from "node:net";

const [port, ip] = process.argv.slice(2);
const AT_ONCE = 16;

if (ip === undefined) {
  // A reset leaves nothing in TIME_WAIT, which would use up the ports.
  createServer((socket) => socket.resetAndDestroy()).listen(Number(port), () => console.log("listening"));
} else {
  const startedAt = performance.now();
  let count = 0;
  const open = async () => {
    for (; performance.now() - startedAt < 1_000; count++) {
      // It waits for the server's reset. A client that ran ahead would overflow the server's queue, and stall for 1 s.
      const [error] = await once(connect(Number(port), ip).resume(), "error");
      if (error.code !== "ECONNRESET") throw error;
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, open));
  console.log((count * 1000) / (performance.now() - startedAt));
}
