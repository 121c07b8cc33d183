local stored, counts = redis.call('HGETALL', prefix .. 'counts'), {}
for i = 1, #stored, 2 do
  local state, source = stored[i]:match('^(%a+) (.*)$')
  local events = tonumber(stored[i + 1])
  if events > 0 then
    local oldest = state == 'pending' and redis.call('ZRANGE', prefix .. 'waiting:' .. source, 0, 0, 'WITHSCORES')[2]
    counts[#counts + 1] = { source, state, events, oldest and tonumber(oldest) or false }
  end
end
return counts
