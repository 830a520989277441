// The top twelve bits of a connection's mark are ours. Tailscale, Docker and CNI's plugins use lower ones.
//
// In the node's namespace they say which allocation opened a connection from the host's network, since only the
// `output` hook can see the sender's cgroup. In an allocation's namespace they hold the generation of the rules that
// last allowed the connection.

const SHIFT = 20;
const OURS = "0xfff00000";
const THEIRS = "0x000fffff";

/** Our bits of the mark, in a rule. */
export const SENDER = `ct mark & ${OURS}`;
/** The number of the node's own processes, and of all that is not on the host's network. */
export const NOBODY = 0;
/** The other numbers are from 1 to this. */
export const MAX_NUMBER = 0x7ff;
/** Added to the number of a connection between two tasks of one allocation. */
export const INTERNAL = 0x800;
export const IS_INTERNAL = "ct mark & 0x80000000 == 0x80000000";
export const CLEAR_INTERNAL = "ct mark set ct mark & 0x7fffffff";

export function senderMark(number: number): string {
  return `0x${(number * 2 ** SHIFT).toString(16)}`;
}

export function numberIn(mark: string): number {
  return Math.floor(Number(mark) / 2 ** SHIFT);
}

export function setMark(number: number): string {
  return `ct mark set ct mark & ${THEIRS} | ${senderMark(number)}`;
}
