// requests.js IP PORT PROTOCOL...: asks again and again, each time from a new socket. It never repeats a datagram, so
// one dropped packet leaves a request unanswered. It prints `?` for each request and `!` for each answer. At SIGUSR2 it
// asks no more, and prints `.`.
import { createSocket } from "node:dgram";
import { connect } from "node:net";

const [ip, port, ...protocols] = process.argv.slice(2);

const ASK = {
  tcp(answered) {
    const socket = connect(Number(port), ip).once("data", () => answered(socket.destroy()));
  },
  udp(answered) {
    const socket = createSocket("udp4").once("message", () => answered(socket.close()));
    socket.send("?", Number(port), ip);
  },
};

const asking = setInterval(() => {
  for (const protocol of protocols) {
    process.stdout.write("?");
    ASK[protocol](() => process.stdout.write("!"));
  }
}, 50);

process.on("SIGUSR2", () => {
  clearInterval(asking);
  process.stdout.write(".");
  setInterval(() => {}, 1_000);
});
