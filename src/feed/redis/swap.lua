-- Puts the staged snapshot in place, clears the log and publishes the reset. Follows rights.lua.
-- KEYS: lease, meta, allocations, evidence, log, sizes, tables, table log, next allocations, next evidence
-- ARGV: the settings below as JSON, the message, then for each field of the tables: its name and its value
-- Reply: {"ok"}, {"lease"} (it is not ours), {"damaged"} (staged records are missing) or {"denied", command, key}
local lease, meta, allocations, evidence, log, sizes, tables, tableLog, nextAllocations, nextEvidence = unpack(KEYS)
local given, message = cjson.decode(ARGV[1]), ARGV[2]

if redis.call("GET", lease) ~= given.holder then return { "lease" } end
if redis.call("HLEN", nextAllocations) ~= given.count or redis.call("HLEN", nextEvidence) ~= given.count then
  return { "damaged" }
end

redis.call("SET", lease, given.holder, "PX", given.leaseMs)
local refusal = denied({
  { "UNLINK", meta }, { "RENAME", nextAllocations, allocations }, { "PERSIST", allocations }, { "HSET", meta, "", "" },
}) or publish(given.channel, message)
if refusal then return refusal end

redis.call("UNLINK", meta, allocations, evidence, log, sizes, tables, tableLog)
if given.count > 0 then
  for staged, final in pairs({ [nextAllocations] = allocations, [nextEvidence] = evidence }) do
    redis.call("RENAME", staged, final)
    redis.call("PERSIST", final)
  end
end
for i = 3, #ARGV, 2 do redis.call("HSET", tables, ARGV[i], ARGV[i + 1]) end
redis.call("HSET", meta, "format", given.format, "region", given.region, "index", given.index, "count", given.count,
  "stale", given.stale, "checkedAt", given.checkedAt, "logged", 0, "sources", given.sources, "channel", given.channel,
  "writerSettings", given.writerSettings)
return { "ok" }
