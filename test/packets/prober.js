// Runs in one network namespace. It answers on some ports, and sends the probes that it is asked for over a Unix socket.
// Arguments: the socket's path, the path of busybox, and the addresses and the ports to listen on, as JSON.
import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer, isIPv6 } from "node:net";
import { json } from "node:stream/consumers";

const [path, busybox, listening] = process.argv.slice(2);
const { ips, ports } = JSON.parse(listening);

/** The datagrams that came in. One that arrives has passed, even if the answer to it is dropped. */
let arrived = [];

/** Every answer is the address that we saw. */
const answerTo = (address = "") => address.replace(/^::ffff:/, "");
for (const port of ports) {
  const tcp = createServer((socket) => socket.on("error", () => {}).end(answerTo(socket.remoteAddress)));
  await once(tcp.listen(port), "listening");
  for (const ip of ips) {
    const udp = createSocket(isIPv6(ip) ? "udp6" : "udp4").on("message", (id, from) => {
      arrived.push(String(id));
      udp.send(answerTo(from.address), from.port, from.address, () => {});
    });
    await once(udp.bind(port, ip), "listening");
  }
}

/** Each starts a probe, calls `done` with what came of it, and returns the function that gives up. */
const senders = {
  tcp({ ip, port }, done) {
    const socket = connect(port, ip);
    socket
      .on("data", (seen) => done({ seen: String(seen), own: socket.localAddress }))
      .on("error", ({ code }) => done({ error: code }));
    return () => {
      if (!socket.connecting) done({ error: "connected, but no answer" });
      socket.destroy();
    };
  },
  udp({ id, ip, port }, done) {
    const socket = createSocket(isIPv6(ip) ? "udp6" : "udp4").on("message", (seen) => done({ seen: String(seen) }));
    // It is sent only once, so that even a moment's wrong drop shows. The sender's own rules drop it with an error.
    socket.send(id, port, ip, () => {});
    return () => socket.close();
  },
  icmp({ ip }, done) {
    // Each ping's small buffer also gets the answers to all the others, so on a busy machine it can lose its own.
    let [ping, wanted] = [undefined, true];
    const send = () => {
      ping = spawn(busybox, ["ping", "-c", "1", "-W", "5", ip], { stdio: "ignore" });
      ping.on("exit", (code) => (code === 0 ? done({ seen: "" }) : setTimeout(() => wanted && send(), 5_000)));
    };
    send();
    return () => {
      wanted = false;
      ping.kill();
    };
  },
};

let round = { results: {}, stops: [] };
const commands = {
  /** Sends the probes, and answers once those that are `awaited` have ended, or after `patienceMs`. */
  async start({ probes, patienceMs }) {
    const results = {};
    const stops = [];
    round = { results, stops };
    const ends = probes.map(
      (probe) =>
        new Promise((resolve) => {
          const done = (result) => {
            results[probe.id] ??= result;
            resolve();
          };
          stops.push(senders[probe.protocol](probe, done));
          if (!probe.awaited) resolve();
        }),
    );
    await Promise.race([Promise.all(ends), new Promise((resolve) => stops.push(timeout(resolve, patienceMs)))]);
    return {};
  },
  /** Gives up on the rest, and says what came of each, and which datagrams came in. */
  finish() {
    for (const stop of round.stops.splice(0)) stop();
    const answer = { results: round.results, arrived };
    round = { results: {}, stops: [] };
    arrived = [];
    return answer;
  },
};

function timeout(callback, ms) {
  const timer = setTimeout(callback, ms);
  return () => clearTimeout(timer);
}

const control = createHttpServer((request, response) => {
  void json(request)
    .then(commands[request.url.slice(1)])
    .then((answer) => response.end(JSON.stringify(answer)));
});
control.keepAliveTimeout = 0;
control.listen(path, () => console.log("ready"));
