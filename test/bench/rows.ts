// How the sections write their results: as rows of a Markdown table.

import type { Delay } from "./delay.ts";

export const row = (measure: string, result: string) => console.log(`| ${measure} | ${result} |`);
export const ms = (value: number) => `${value.toFixed(1)} ms`;
export const seconds = (valueMs: number) => `${(valueMs / 1000).toFixed(1)} s`;
export const mb = (value: number) => `${Math.round(value)} MB`;
export const bytes = (value: number) =>
  value < 1e4
    ? `${count(Math.round(value))} B`
    : value < 1e7
      ? `${count(Math.round(value / 1e3))} kB`
      : `${count(Math.round(value / 1e6))} MB`;
export const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];
export const times = (value: number, base: number) => `${(value / base).toFixed(2)}x`;
export const count = (value: number) => value.toLocaleString("en");

export function delayText({ limit, redis, http, changes, lost, reconciles }: Delay) {
  const against = ({ p50, p99 }: Delay["limit"]) =>
    `p50 ${times(p50, limit.p50)} (${ms(p50)}), p99 ${times(p99, limit.p99)} (${ms(p99)})`;
  const basis = `limit ${ms(limit.p50)} and ${ms(limit.p99)}; ${changes} changes, ${lost} lost, ${reconciles} reconciles`;
  return `Redis ${against(redis)}; HTTP ${against(http)} (${basis})`;
}
