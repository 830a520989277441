// Sends and answers real packets, inside whichever network namespace it is started in.
//
//   listen PORT...           answers on each port, over TCP and UDP and in both families; prints what TCP brings
//   probe MS TARGETS         tries each {ip, port, protocol, from?} of a JSON list at once; prints a list of outcomes
//   stream IP PORT [WORD]    keeps one connection open; prints a dot for each chunk that comes, and keeps sending WORD
import { createSocket } from "node:dgram";
import { connect, createServer } from "node:net";

const [mode, ...args] = process.argv.slice(2);
const EVERY_MS = 50;

function keepSending(socket, text) {
  const timer = setInterval(() => socket.write(text), EVERY_MS);
  socket.setNoDelay().on("close", () => clearInterval(timer));
}

async function listen(port) {
  const udp = createSocket("udp6").on("message", (data, from) => udp.send(data, from.port, from.address, () => {}));
  const tcp = createServer((socket) => {
    socket.on("error", () => {}).on("data", (data) => process.stdout.write(data));
    socket.write(".");
    keepSending(socket, ".");
  });
  await Promise.all([new Promise((done) => udp.bind(port, done)), new Promise((done) => tcp.listen(port, done))]);
}

/** `open`, `dropped` if nothing comes in time, or the error's code. */
function probe(ms, { ip, port, protocol = "tcp", from }) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms, "dropped");
    const socket =
      protocol === "tcp"
        ? connect({ host: ip, port, localAddress: from })
        : createSocket(ip.includes(":") ? "udp6" : "udp4");
    socket
      .once(protocol === "tcp" ? "data" : "message", () => resolve("open"))
      .on("error", ({ code }) => resolve(code));
    if (protocol === "udp") {
      socket.connect(port, ip, (error) =>
        error ? resolve(error.code) : setInterval(() => socket.send("?"), EVERY_MS),
      );
    }
  });
}

if (mode === "listen") {
  await Promise.all(args.map(Number).map(listen));
  console.log("listening");
} else if (mode === "probe") {
  const outcomes = await Promise.all(JSON.parse(args[1]).map((target) => probe(Number(args[0]), target)));
  process.stdout.write(JSON.stringify(outcomes), () => process.exit());
} else {
  const socket = connect(Number(args[1]), args[0]).on("data", () => process.stdout.write("."));
  if (args[2]) keepSending(socket, args[2]);
}
