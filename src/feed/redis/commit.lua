-- Writes one batch or heartbeat, all or nothing, and publishes it.
-- KEYS: lease, meta, allocations, evidence, log, sizes
-- ARGV: holder, lease in ms, channel, message ("" to publish none), prevIndex, index, count before, number of events,
--       stale, checkedAt, sources and outages ("" to keep), oldest index to retain, most events to retain,
--       then for each allocation: id, record, evidence ("" keeps the old value, "-" deletes it)
-- Reply: "ok", "lease" (it is not ours), "index" (someone else has written) or "damaged" (keys are missing)
-- Indexes stay strings: Lua would print them rounded.
local lease, meta, allocations, evidence, log, sizes = unpack(KEYS)
local holder, leaseMs, channel, message, prevIndex, index, count, events = unpack(ARGV, 1, 8)
local stale, checkedAt, sources, outages, oldestIndex, mostEvents = unpack(ARGV, 9, 14)

if redis.call("GET", lease) ~= holder then return "lease" end
local stored = redis.call("HMGET", meta, "index", "count", "logged")
if stored[1] ~= prevIndex then return "index" end
if stored[2] ~= count
  or redis.call("HLEN", allocations) ~= tonumber(count)
  or redis.call("HLEN", evidence) ~= tonumber(count)
  or redis.call("XLEN", log) ~= redis.call("LLEN", sizes) then
  return "damaged"
end

-- When Redis is out of memory it refuses a script's first write and no later one, so this is where we fail, whole.
redis.call("SET", lease, holder, "PX", leaseMs)

local logged = tonumber(stored[3]) or 0
if index ~= prevIndex then
  redis.call("XADD", log, index .. "-0", "batch", message)
  redis.call("RPUSH", sizes, index .. " " .. events)
  logged = logged + tonumber(events)
end

-- `sizes` lists each logged batch as "<index> <events>", so that trimming need not read the batches. The newest one
-- stays even if it alone is over the size. The limit on the loop spreads a large trim over several commits.
local dropped = 0
while dropped < 1000 do
  local oldest, size = string.match(redis.call("LINDEX", sizes, 0) or "", "(%d+) (%d+)")
  if not oldest then break end
  local tooMany = logged > tonumber(mostEvents) and oldest ~= index
  if not tooMany and tonumber(oldest) >= tonumber(oldestIndex) then break end
  redis.call("LPOP", sizes)
  logged = logged - tonumber(size)
  dropped = dropped + 1
end
if dropped > 0 then redis.call("XTRIM", log, "MAXLEN", redis.call("LLEN", sizes)) end

local function put(key, id, value)
  if value == "-" then
    redis.call("HDEL", key, id)
  elseif value ~= "" then
    redis.call("HSET", key, id, value)
  end
end
for i = 15, #ARGV, 3 do
  put(allocations, ARGV[i], ARGV[i + 1])
  put(evidence, ARGV[i], ARGV[i + 2])
end

redis.call("HSET", meta, "index", index, "count", redis.call("HLEN", allocations), "stale", stale,
  "checkedAt", checkedAt, "logged", logged)
put(meta, "sources", sources)
put(meta, "outages", outages)
if message ~= "" then redis.call("PUBLISH", channel, message) end
return "ok"
