import { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import type { Child, Env } from "./process.ts";

/** A program in a virtual machine. Its `pid` means nothing on the host. */
class GuestChild extends EventEmitter implements Child {
  readonly stdout = new PassThrough();
  readonly stderr = new PassThrough();
  pid: number | undefined;

  constructor(readonly kill: (signal: NodeJS.Signals) => void) {
    super();
  }

  end(exit: number | string) {
    // After the output that is still in the streams.
    setImmediate(() => this.emit("close", ...(typeof exit === "number" ? [exit, null] : [null, exit])));
  }
}

/** The host's end of the serial port to `virtual-guest.js`, for one boot. */
export class Channel {
  booted = false;
  readonly #children = new Map<number, GuestChild>();
  #lastId = 0;

  constructor(private readonly socket: Socket) {
    // Only whole lines count: a machine that loses power may stop in the middle of one.
    createInterface({ input: socket })
      .on("line", (line) => socket.readableEnded || this.#receive(line))
      .on("error", () => {});
    socket.on("close", () => {
      this.booted = false;
      for (const child of this.#children.values()) child.end("SIGKILL");
    });
  }

  spawn(argv: string[], env: Env): Child {
    if (!this.booted) throw new Error("The virtual machine is down");
    const id = ++this.#lastId;
    const send = (message: object) => this.socket.write(`${JSON.stringify({ id, ...message })}\n`);
    const child = new GuestChild((signal) => send({ signal }));
    this.#children.set(id, child);
    send({ argv, env });
    return child;
  }

  #receive(line: string) {
    const { booted, id, pid, stdout, stderr, exit } = JSON.parse(line);
    if (booted) this.booted = true;
    const child = this.#children.get(id);
    if (!child) return;
    if (pid) child.pid = pid;
    if (stdout) child.stdout.write(stdout);
    if (stderr) child.stderr.write(stderr);
    if (exit === undefined) return;
    this.#children.delete(id);
    child.end(exit);
  }
}
