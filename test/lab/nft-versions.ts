import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { unpackDebian } from "./debian.ts";

/** Each version of nft, with the Debian release that has it. */
export const NFT_VERSIONS = { "0.9.8": "bullseye", "1.0.6": "bookworm", "1.1.3": "trixie" };

// A release's programs need its own C library, and that needs its own loader.
const WRAPPER = `#!/bin/sh
usr=\${0%/*}/../usr
for libraries in "$usr"/lib/*-linux-gnu; do
  exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$usr/sbin/nft" "$@"
done
`;

/** A directory that holds only this version of `nft`, to put first on PATH. */
export async function nftDirectory(version: keyof typeof NFT_VERSIONS) {
  const root = await unpackDebian(NFT_VERSIONS[version], ["nftables"], (tree) => {
    mkdirSync(join(tree, "path"));
    writeFileSync(join(tree, "path/nft"), WRAPPER, { mode: 0o755 });
  });
  return join(root, "path");
}
