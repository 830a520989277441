// A record names its failing checks only for people to read, so a job cannot make it large with them.

export const MAX_NAMED_CHECKS = 5;
const MAX_NAME_LENGTH = 100;

export function checkName(name: string): string {
  return name.length > MAX_NAME_LENGTH ? `${[...name].slice(0, MAX_NAME_LENGTH).join("")}…` : name;
}
