import { connect, type Socket } from "node:net";
import { decodeMultiStream, encode } from "@msgpack/msgpack";

const NOMAD_RPC = 0x01;
const SECONDS_FROM_YEAR_1_TO_1970 = 62_135_596_800n;

/** Nomad's RPC port, as its clients use it. A connection takes one call at a time, so more are opened as needed. */
export class Rpc {
  readonly #idle: { socket: Socket; replies: AsyncGenerator<unknown> }[] = [];

  constructor(readonly address: string) {}

  async call(ServiceMethod: string, body: object) {
    const connection = this.#idle.pop() ?? this.#open();
    connection.socket.write(Buffer.concat([encode({ ServiceMethod, Seq: 1 }), encode({ Region: "global", ...body })]));
    const header = (await connection.replies.next()).value as { Error: string };
    await connection.replies.next();
    this.#idle.push(connection);
    if (header.Error) throw new Error(`${ServiceMethod}: ${header.Error}`);
  }

  close() {
    for (const { socket } of this.#idle) socket.destroy();
  }

  #open() {
    const [host, port] = this.address.split(":");
    const socket = connect({ host, port: Number(port), noDelay: true });
    socket.write(Buffer.of(NOMAD_RPC));
    return { socket, replies: decodeMultiStream(socket) };
  }
}

/** A time as Go's `MarshalBinary` writes it. */
export function goTime(ms: number) {
  const bytes = Buffer.alloc(15, 0xff);
  bytes[0] = 1;
  bytes.writeBigInt64BE(BigInt(Math.floor(ms / 1000)) + SECONDS_FROM_YEAR_1_TO_1970, 1);
  bytes.writeInt32BE((ms % 1000) * 1e6, 9);
  return bytes;
}
