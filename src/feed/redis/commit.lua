-- Writes one batch or heartbeat, all or nothing, and publishes it. Follows rights.lua and history.lua.
-- KEYS: lease, meta, allocations, evidence, log, sizes, tables, table log, history
-- ARGV: the settings below as JSON, the message ("" to publish none), the changes to tables ("" if none),
--       the two arguments of writeHistory ("" if none), then for each field to write: the number of its key, its name
--       and its value ("" deletes it)
-- Reply: {"ok", why the history was left out}, {"lease"} (it is not ours), {"index"} (someone else has written),
--        {"damaged"} (keys are missing) or {"denied", command, key}
-- Indexes stay strings: Lua would print them rounded.
local lease, meta, allocations, evidence, log, sizes, tables, tableLog, history = unpack(KEYS)
local given, message, tableChanges, historyWrite, historyChanges = cjson.decode(ARGV[1]), unpack(ARGV, 2, 5)
local holder, leaseMs, channel, prevIndex, index = given.holder, given.leaseMs, given.channel, given.prevIndex, given.index

-- A key of another type has no length, and counts as missing.
local function length(command, key)
  local reply = redis.pcall(command, key)
  if type(reply) == "number" then return reply end
  if not string.find(reply.err, "WRONGTYPE") then error(reply) end
  return -1
end

if redis.call("GET", lease) ~= holder then return { "lease" } end
local stored = redis.call("HMGET", meta, "index", "count", "logged")
if stored[1] ~= prevIndex then return { "index" } end
local batches = length("XLEN", log)
if tonumber(stored[2]) ~= given.count
  or length("HLEN", allocations) ~= given.count
  or length("HLEN", evidence) ~= given.count
  or length("HLEN", tables) ~= given.tableFields
  or length("HLEN", tableLog) < 0
  or batches < 0
  or batches ~= length("LLEN", sizes) then
  return { "damaged" }
end

-- When Redis is out of memory it refuses a script's first write and no later one, so this is where we fail.
redis.call("SET", lease, holder, "PX", leaseMs)
local refusal = denied({
  { "HSET", meta, "", "" }, { "HDEL", allocations, "" }, { "XADD", log, "*", "", "" },
  { "XTRIM", log, "MAXLEN", 0 }, { "RPUSH", sizes, "" }, { "LINDEX", sizes, 0 }, { "LPOP", sizes },
}) or message ~= "" and publish(channel, message)
if refusal then return refusal end

local logged = tonumber(stored[3]) or 0
if index ~= prevIndex then
  redis.call("XADD", log, index .. "-0", "batch", message)
  redis.call("RPUSH", sizes, index .. " " .. given.size)
  if tableChanges ~= "" then redis.call("HSET", tableLog, index, tableChanges) end
  logged = logged + given.size
end

-- `sizes` lists each logged batch as "<index> <events>", so that trimming need not read the batches. The newest one
-- stays even if it alone is over the size. The limit on the loop spreads a large trim over several commits.
local dropped = 0
while dropped < 1000 do
  local entry = redis.call("LINDEX", sizes, 0)
  if not entry then break end
  local oldest, size = string.match(entry, "(%d+) (%d+)")
  local tooMany = logged > given.mostEvents and oldest ~= index
  if oldest and not tooMany and tonumber(oldest) >= given.oldestIndex then break end
  redis.call("LPOP", sizes)
  redis.call("HDEL", tableLog, oldest or "")
  logged = logged - (size or 0)
  dropped = dropped + 1
end
if dropped > 0 then redis.call("XTRIM", log, "MAXLEN", redis.call("LLEN", sizes)) end

for i = 6, #ARGV, 3 do
  local key, field, value = KEYS[tonumber(ARGV[i])], ARGV[i + 1], ARGV[i + 2]
  if value == "" then redis.call("HDEL", key, field) else redis.call("HSET", key, field, value) end
end
redis.call("HSET", meta, "index", index, "count", redis.call("HLEN", allocations), "stale", given.stale,
  "onlyUnread", tostring(given.onlyUnread), "checkedAt", given.checkedAt, "logged", logged, "channel", channel)

if historyWrite == "" then return { "ok" } end
local written, problem = pcall(writeHistory, history, cjson.decode(historyWrite), historyChanges)
return { "ok", not written and (type(problem) == "table" and problem.err or problem) or nil }
