-- ARGV: most, ttl, then the sources.
local most, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local due, seen = {}, {}
for i = 3, #ARGV do
  local set = prefix .. 'due:' .. ARGV[i]
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, most)) do
    local event = load(member:sub(9))
    if not event or due_member(event) ~= member or is_finished(event) or event.state == 'dead' then
      redis.call('ZREM', set, member)
    elseif event.time > now then
      redis.call('ZADD', set, event.time, member)
    elseif not seen[member] then
      seen[member] = true
      due[#due + 1] = event
    end
  end
end
table.sort(due, function(a, b)
  return a.time < b.time or a.time == b.time and a.position < b.position
end)

local leased = {}
for i = 1, math.min(most, #due) do
  local event = due[i]
  local interrupted = event.state == 'running' and 1 or 0
  lease(event, ttl)
  leased[i] = { envelope(event.key), payload(event.key), event.token, event.attempts, interrupted }
end
return reply(leased)
