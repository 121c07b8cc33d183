-- ARGV: how long ids are kept, how long bodies are, most.
local dropped = 0
local function each_older(set, age, drop)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', prefix .. set, '-inf', now - age, 'LIMIT', 0, ARGV[3])) do
    local event = load(key)
    if event and places(event)[set] then drop(event) end
    redis.call('ZREM', prefix .. set, key)
    dropped = dropped + 1
  end
end

each_older('finished', ARGV[2], drop_payload)
each_older('emptied', ARGV[1], function(event)
  redis.call('HDEL', prefix .. 'states', event.key)
  redis.call('HDEL', prefix .. 'envelopes', event.key)
  redis.call('ZREM', prefix .. 'order', event.key)
  if event.content then redis.call('HDEL', prefix .. 'contents', event.content) end
  count(event, -1)
end)
return reply(dropped)
