import { describeError } from "../model/errors.ts";

/** The names of the settings through which a client reaches its server. */
export interface SettingNames {
  address: string;
  token: string;
  ca: string;
  cert: string;
  serverName?: string;
}

/** One line about a failed call, with the setting that would mend it where there is one. */
export function explain(error: unknown, status: number | undefined, names: SettingNames | undefined): string {
  // OpenSSL's messages are mostly the names of its source files.
  const { code, reason } = (error ?? {}) as { code?: unknown; reason?: unknown };
  const message = String(code).startsWith("ERR_SSL_") ? `TLS failed: ${reason}` : describeError(error).trim();
  const fix = names && advice(String(code), message, status, names);
  return fix === undefined ? message : `${message} (${fix})`;
}

function advice(code: string, message: string, status: number | undefined, names: SettingNames): string | undefined {
  if (status === 401 || status === 403 || /\b(WRONGPASS|NOAUTH)\b/.test(message)) return `check ${names.token}`;
  if (status === 400 && /HTTPS server/.test(message)) return `begin ${names.address} with https://`;
  if (/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test(code)) return `it does not speak TLS: check ${names.address}`;
  if (/UNABLE_TO_(VERIFY|GET_ISSUER)|SELF_SIGNED|CERT_SIGNATURE/.test(code)) return `set ${names.ca} to its CA`;
  if (/ALERT_.*(CERTIFICATE|UNKNOWN_CA)/.test(code)) return `set ${names.cert} to a certificate that it trusts`;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return `give ${names.serverName ?? names.address} one of those names`;
  return undefined;
}
