// The least that can turn Nomad's word into a rule: node bare-rules.js NOMAD_ADDR NFT
import { execFile, execFileSync } from "node:child_process";
import { createInterface } from "node:readline";
import { request } from "undici";

const [nomad, nft] = process.argv.slice(2);
execFileSync(nft, ["add table inet bare; add set inet bare peers { type ipv4_addr; }"]);
const { body } = await request(`${nomad}/v1/event/stream?topic=Allocation&index=${2 ** 52}`);
console.log("ready");
for await (const line of createInterface(body)) {
  const ips = (JSON.parse(line).Events ?? []).flatMap(({ Payload }) => Payload.Allocation.NetworkStatus?.Address || []);
  if (ips.length > 0) execFile(nft, [`add element inet bare peers { ${ips.join()} }`]);
}
