import psycopg
import pytest
import redis


@pytest.mark.parametrize("attempt", [1, 2])
def test_each_test_gets_empty_stores(postgres_url, redis_server, attempt):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE left_behind (id int)")
        assert connection.execute("SELECT lower('É')").fetchone() == ("é",)
    with redis.Redis.from_url(redis_server.url) as client:
        assert client.incr("left_behind") == 1


def test_redis_comes_back_empty_at_the_same_address(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.set("key", "value")
        redis_server.kill()
        with pytest.raises(redis.ConnectionError):
            client.ping()
        redis_server.start()
        assert client.get("key") is None
