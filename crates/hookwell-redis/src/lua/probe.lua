-- A write that changes nothing, for replicas to confirm.
return redis.call('INCRBY', prefix .. 'position', 0)
