// Sends a datagram to each {ip, port, bytes} of a JSON list, again and again, and each time as a new connection.
// On SIGTERM it prints how many each has been sent.
import { createSocket } from "node:dgram";
import { setTimeout as sleep } from "node:timers/promises";

/** Shorter than one call of nft, so that a wrong state between two calls shows. */
const EVERY_MS = 10;

const targets = JSON.parse(process.argv[2]);
let stopped = false;
process.on("SIGTERM", () => {
  stopped = true;
});

function send({ ip, port, bytes }) {
  const socket = createSocket(ip.includes(":") ? "udp6" : "udp4");
  // The sender's own rules drop it with an error.
  return new Promise((resolve) => socket.send(Buffer.alloc(bytes), port, ip, () => socket.close(resolve)));
}

let rounds = 0;
do {
  await Promise.all([...targets.map(send), sleep(EVERY_MS)]);
  if (++rounds === 1) console.log("sending");
} while (!stopped);
console.log(rounds);
