return redis.call('ZRANGE', prefix .. 'tenants', 0, -1)
