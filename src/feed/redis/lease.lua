-- Takes or renews the writer's lease, unless the prefix holds a feed that we must not touch.
-- KEYS: lease, meta
-- ARGV: holder, lease in ms (0 gives it up), region, format, and "seize" to take it from another holder
-- Reply: {"held"}, {"taken"}, {"region", the stored one} or {"format", the stored one}
local lease, meta = unpack(KEYS)
local holder, leaseMs, region, format, seize = unpack(ARGV)

local stored = redis.call("HMGET", meta, "region", "format")
if (tonumber(stored[2]) or 0) > tonumber(format) then return { "format", stored[2] } end
if stored[1] and stored[1] ~= region then return { "region", stored[1] } end

local current = redis.call("GET", lease)
if current and current ~= holder and seize ~= "seize" then return { "taken" } end
if leaseMs == "0" then redis.call("DEL", lease) else redis.call("SET", lease, holder, "PX", leaseMs) end
-- A writer that keeps up renews its lease by committing. One that comes here is not known to be current until it has.
if stored[1] then redis.call("HSET", meta, "stale", "true", "onlyUnread", "false") end
return { "held" }
