import { debianProgram } from "./debian.ts";

/** Each version of nft, with the Debian release that has it. */
export const NFT_VERSIONS = { "0.9.8": "bullseye", "1.0.6": "bookworm", "1.1.3": "trixie" };

/** A directory that holds only this version of `nft`, to put first on PATH. */
export function nftDirectory(version: keyof typeof NFT_VERSIONS) {
  return debianProgram(NFT_VERSIONS[version], "nftables", "sbin/nft");
}
