import { describeError } from "../util/errors.ts";

/** The names of the settings through which a client reaches its server. */
export interface SettingNames {
  address: string;
  token: string;
  ca: string;
  cert: string;
  serverName?: string;
}

interface FailedCall {
  status?: number;
  body?: string;
  tls?: boolean;
}

/** One line about a failed call, with the setting that would mend it where there is one. */
export function explain(error: unknown, names: SettingNames | undefined, call: FailedCall = {}): string {
  // OpenSSL's messages are mostly the names of its source files.
  const { code, reason } = (error ?? {}) as { code?: unknown; reason?: unknown };
  const message = String(code).startsWith("ERR_SSL_") ? `TLS failed: ${reason}` : describeError(error).trim();
  const fix = names && advice(String(code), message, names, call);
  return fix === undefined ? message : `${message} (${fix})`;
}

function advice(code: string, message: string, names: SettingNames, call: FailedCall): string | undefined {
  const { status, body = "", tls } = call;
  if (status === 401 || status === 403 || /\b(WRONGPASS|NOAUTH)\b/.test(message)) return `check ${names.token}`;
  if (/^MOVED \d/.test(message)) return `it is a cluster: begin ${names.address} with redis+cluster://`;
  if (status === 400 && body.includes("HTTPS server")) return `begin ${names.address} with https://`;
  if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code)) return `it does not speak TLS: check ${names.address}`;
  if (/UNABLE_TO_(VERIFY|GET_ISSUER)|SELF_SIGNED|CERT_SIGNATURE/.test(code)) return `set ${names.ca} to its CA`;
  if (/ALERT_.*(CERTIFICATE|UNKNOWN_CA)/.test(code)) return `set ${names.cert} to a certificate that it trusts`;
  // Under TLS 1.3 a refused certificate can show as no more than this.
  if (tls && message === "other side closed")
    return `if that goes on, set ${names.cert} to a certificate that it trusts`;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return `give ${names.serverName ?? names.address} one of those names`;
  return undefined;
}
