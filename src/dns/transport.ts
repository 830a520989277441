import type { Transport } from "./response.ts";

// What the server gives to each transport.

export interface Listen {
  host: string;
  port: number;
}

export type Responder = (packet: Buffer, transport: Transport) => Buffer | null;
