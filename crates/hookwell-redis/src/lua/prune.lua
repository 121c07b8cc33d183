-- ARGV: how long ids are kept, how long bodies are, most.
local dropped = 0
local function each_older(set, age, drop)
  local keys = redis.call('ZRANGEBYSCORE', prefix .. set, '-inf', now - age, 'LIMIT', 0, ARGV[3])
  for n, event in ipairs(load_all(keys)) do
    if event and place(event) == set then drop(event) else write(unlisted, set, keys[n]) end
  end
  dropped = dropped + #keys
  flush()
end

each_older('finished', ARGV[2], drop_payload)
each_older('emptied', ARGV[1], function(event)
  write(deleted, 'states', event.key)
  write(deleted, 'envelopes', event.key)
  if event.content then write(deleted, 'contents', event.content) end
  write(unlisted, 'order', event.key)
  write(unlisted, 'emptied', event.key)
  count(event, -1)
end)
return dropped
