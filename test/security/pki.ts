import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Lab } from "../lab/lab.ts";
import { program } from "../lab/programs.ts";

const NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"];

interface Pair {
  cert: string;
  key: string;
}

async function sign(lab: Lab, stem: string, extensions: string[], issuer?: Pair): Promise<Pair> {
  const name = lab.uniqueName(stem);
  const [cert = "", key = "", request = ""] = ["pem", "key", "csr"].map((end) => join(lab.directory, `${name}.${end}`));
  const openssl = async (...args: string[]) => lab.host.run([await program("openssl"), ...args]);
  await openssl("req", ...NEW_KEY, "-subj", `/CN=${name}`, "-keyout", key, "-out", request);
  const signer = issuer ? ["-CA", issuer.cert, "-CAkey", issuer.key, "-CAcreateserial"] : ["-signkey", key];
  const extfile = lab.host.write(`${name}.ext`, extensions.join("\n"));
  await openssl("x509", "-req", "-days", "2", "-in", request, "-extfile", extfile, "-out", cert, ...signer);
  return { cert, key };
}

/** A new certificate authority, below `parent` if given. What it issues serves both ends of a connection. */
export async function authority(lab: Lab, parent?: Pair) {
  const own = await sign(lab, "ca", ["basicConstraints=critical,CA:true", "keyUsage=keyCertSign"], parent);
  return {
    ...own,
    /** `names` are as OpenSSL writes them: `DNS:localhost`, `IP:127.0.0.1`. */
    issue: async (...names: string[]) => ({
      ca: own.cert,
      ...(await sign(
        lab,
        "leaf",
        [`subjectAltName=${names.join(",")}`, "extendedKeyUsage=serverAuth,clientAuth"],
        own,
      )),
    }),
  };
}

export const text = (path: string) => readFileSync(path, "utf8");
