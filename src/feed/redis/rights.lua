-- Redis does not undo a script that fails half way. So a script asks here for its rights before it changes anything.

-- Gives the refusal for the first of these calls that the user may not make. Redis 6.2 cannot be asked.
local function denied(calls)
  for _, call in ipairs(redis.acl_check_cmd and calls or {}) do
    if not redis.acl_check_cmd(unpack(call)) then return { "denied", call[1], call[2] } end
  end
end

-- Publishes, or gives the refusal. It comes before the writes, since the right to a channel is the one most often
-- missing. No subscriber can look at the keys before the script has ended.
local function publish(channel, message)
  if type(redis.pcall("PUBLISH", channel, message)) == "table" then return { "denied", "PUBLISH", channel } end
end
