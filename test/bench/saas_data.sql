-- A multi-tenant SaaS product: deterministic (no random(), no now()), self-contained.
-- The data covers 2024. The queries' "now" is 2025-01-01 00:00 UTC.
-- Scale 1 has 1 million orders and 1.5 million events.
SET timezone = 'UTC';
SET maintenance_work_mem = '256MB';

-- r(i, salt): a repeatable number in [0, 1)
CREATE FUNCTION r(i bigint, salt int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (hashint8extended(i, salt) & 1073741823)::float8 / 1073741824;
-- Stands in for now(): stable, not inlined, and a fixed instant.
CREATE FUNCTION app_now() RETURNS timestamptz LANGUAGE plpgsql STABLE PARALLEL SAFE
AS $$ BEGIN RETURN timestamptz '2025-01-01 00:00 UTC'; END $$;

CREATE TYPE plan_t AS ENUM ('free', 'starter', 'pro', 'enterprise');
CREATE TYPE order_status AS ENUM ('pending', 'paid', 'shipped', 'refunded', 'cancelled');
CREATE TYPE event_kind AS ENUM ('page_view', 'click', 'search', 'add_to_cart', 'checkout', 'purchase', 'error');

CREATE TABLE accounts (
  id bigint PRIMARY KEY, name varchar(100) NOT NULL, plan plan_t NOT NULL, country char(2) NOT NULL,
  tz text NOT NULL, mrr numeric(10, 2) NOT NULL, created_at timestamptz NOT NULL, deleted_at timestamptz);
INSERT INTO accounts
SELECT i, 'Account ' || i, (enum_range(NULL::plan_t))[1 + floor(4 * r(i, 1) ^ 2)::int],
       (ARRAY['US', 'GB', 'DE', 'FR', 'IN', 'BR', 'JP', 'AU'])[1 + floor(8 * r(i, 2) ^ 2)::int],
       (ARRAY['America/New_York', 'Europe/London', 'Europe/Berlin', 'Europe/Paris', 'Asia/Kolkata',
              'America/Sao_Paulo', 'Asia/Tokyo', 'Australia/Sydney'])[1 + floor(8 * r(i, 2) ^ 2)::int],
       floor(r(i, 3) * 200000)::numeric / 100, timestamptz '2022-01-01' + i * interval '17 hours',
       CASE WHEN i > 10 AND r(i, 4) < 0.05 THEN timestamptz '2024-12-15' END
FROM generate_series(1, 1000) i;

-- Tenant sizes are skewed: tenant 1 has 10% of the users, tenant 5 about 1%, tenant 300 about 0.07%.
CREATE FUNCTION tenant_of(u bigint) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 1 + floor(1000 * r(u, 5) ^ 3)::bigint;

CREATE TABLE users (
  id bigint NOT NULL, tenant_id bigint NOT NULL, email varchar(254) NOT NULL, first_name varchar(50) NOT NULL,
  last_name varchar(50) NOT NULL, source text, is_active boolean NOT NULL, created_at timestamptz NOT NULL);
INSERT INTO users
SELECT i, tenant_of(i),
       'User' || i || '@' || (ARRAY['gmail.com', 'outlook.com', 'yahoo.com', 'example.org', 'corp.io'])[1 + floor(5 * r(i, 6) ^ 2)::int],
       'First' || floor(r(i, 7) * 500), 'Last' || floor(r(i, 8) * 5000),
       (ARRAY['organic', 'ads', 'referral', 'partner', NULL])[1 + floor(5 * r(i, 9))::int], r(i, 10) < 0.85,
       timestamptz '2023-10-01' + i * interval '394 s' / :scale
FROM generate_series(1, (100000 * :scale)::int) i;

CREATE TABLE products (id int PRIMARY KEY, sku text NOT NULL, name text NOT NULL, category text NOT NULL, cost numeric(10, 2) NOT NULL);
INSERT INTO products
SELECT i, 'SKU-' || lpad(i::text, 5, '0'), 'Product ' || i, 'Category ' || lpad((i % 20)::text, 2, '0'), (100 + i * 37 % 4000)::numeric / 100
FROM generate_series(1, 5000) i;

CREATE TABLE orders (
  id bigint NOT NULL, tenant_id bigint NOT NULL, user_id bigint NOT NULL, status order_status NOT NULL,
  currency varchar(3) NOT NULL, total numeric(12, 2) NOT NULL, discount numeric(12, 2), coupon varchar(20),
  created_at timestamptz NOT NULL, shipped_at timestamptz);
INSERT INTO orders
SELECT i, tenant_of(u), u,
       (CASE WHEN s < 0.04 THEN 'pending' WHEN s < 0.30 THEN 'paid' WHEN s < 0.92 THEN 'shipped' WHEN s < 0.96 THEN 'refunded' ELSE 'cancelled' END)::order_status,
       (ARRAY['USD', 'EUR', 'GBP'])[1 + floor(3 * r(u, 12) ^ 2)::int], (500 + floor(90000 * r(i, 13) ^ 3)::int) * 0.01,
       CASE WHEN r(i, 14) < 0.2 THEN (floor(r(i, 15) * 500)::int) * 0.01 END,
       CASE WHEN r(i, 14) < 0.2 THEN 'SAVE' || floor(r(i, 16) * 40)::int END,
       t, CASE WHEN s >= 0.30 AND s < 0.96 THEN t + floor(r(i, 17) * 7200) * interval '1 min' END
FROM (SELECT i, 1 + floor(r(i, 11) * (20000 * :scale + i * 0.08::float8))::bigint AS u, r(i, 18) AS s,
             timestamptz '2024-01-01' + i * interval '31.622 s' / :scale AS t
      FROM generate_series(1, (1000000 * :scale)::int) i OFFSET 0) g;

CREATE TABLE order_items (id bigint NOT NULL, order_id bigint NOT NULL, product_id int NOT NULL, quantity int NOT NULL, unit_price numeric(10, 2) NOT NULL);
INSERT INTO order_items
SELECT i, (i + 1) / 2, p, 1 + floor(5 * r(i, 20) ^ 2)::int, (300 + p * 53 % 9000) * 0.01
FROM (SELECT i, 1 + floor(5000 * r(i, 19) ^ 2)::int AS p FROM generate_series(1, (2000000 * :scale)::int) i OFFSET 0) g;

CREATE TABLE events (
  id bigint NOT NULL, tenant_id bigint NOT NULL, user_id bigint NOT NULL, session_id uuid NOT NULL, kind event_kind NOT NULL,
  occurred_at timestamptz NOT NULL, duration_ms int, path text NOT NULL, ip inet, tags text[] NOT NULL, props jsonb NOT NULL
) PARTITION BY RANGE (occurred_at);
DO $$ BEGIN
  FOR m IN 0 .. 12 LOOP
    EXECUTE format('CREATE TABLE %I PARTITION OF events FOR VALUES FROM (%L) TO (%L)',
                   'events_' || to_char(date '2024-01-01' + m * interval '1 month', 'YYYY_MM'),
                   timestamptz '2024-01-01' + m * interval '1 month', timestamptz '2024-01-01' + (m + 1) * interval '1 month');
  END LOOP;
END $$;
CREATE TEMP TABLE shapes AS
SELECT n, (ARRAY['/', '/pricing', '/docs', '/app/dashboard', '/app/reports', '/blog'])[1 + n % 6] || CASE WHEN n % 6 > 1 THEN '/' || n % 97 ELSE '' END AS path,
       (ARRAY['{}', '{beta}', '{mobile}', '{beta,mobile}', '{internal}', '{paid,mobile}', '{paid}'])[1 + floor(7 * r(n, 30))::int]::text[] AS tags,
       jsonb_build_object('browser', (ARRAY['Chrome', 'Safari', 'Firefox', 'Edge'])[1 + floor(4 * r(n, 31) ^ 2)::int],
                          'value', floor(r(n, 32) * 10000)::int * 0.01)
       || CASE WHEN r(n, 33) < 0.3 THEN jsonb_build_object('utm', jsonb_build_object('source', (ARRAY['google', 'mail', 'x'])[1 + n % 3])) ELSE '{}' END AS props
FROM generate_series(0, 9999) n;
-- Sessions are runs of eight events of one user.
SET enable_mergejoin = off; SET enable_nestloop = off; SET work_mem = '64MB';
ANALYZE shapes;
INSERT INTO events
SELECT i, tenant_of(u), u, md5((i / 8)::text)::uuid,
       (CASE WHEN k < 0.50 THEN 'page_view' WHEN k < 0.72 THEN 'click' WHEN k < 0.82 THEN 'search' WHEN k < 0.91 THEN 'add_to_cart'
             WHEN k < 0.96 THEN 'checkout' WHEN k < 0.99 THEN 'purchase' ELSE 'error' END)::event_kind,
       timestamptz '2024-01-01' + i * interval '21.081 s' / :scale, CASE WHEN k < 0.9 THEN 5 + floor(3000 * r(i, 23) ^ 4)::int END,
       path, inet '10.0.0.0' + u * 37 % 1000000, tags, props
FROM (SELECT i, 1 + floor(r(i / 8, 21) * (20000 * :scale + i / 8 * 8 * 0.0533::float8))::bigint AS u, r(i, 22) AS k, floor(r(i, 24) * 10000)::int AS n
      FROM generate_series(1, (1500000 * :scale)::int) i OFFSET 0) g
LEFT JOIN shapes USING (n);
RESET enable_mergejoin; RESET enable_nestloop; RESET work_mem;
DROP TABLE shapes;

-- Row security: the application's role sees one tenant.
CREATE TABLE usage_records (
  id bigint NOT NULL, tenant_id bigint NOT NULL, metric text NOT NULL, quantity bigint NOT NULL, cost float8 NOT NULL, recorded_at timestamp NOT NULL);
INSERT INTO usage_records
SELECT i, tenant_of(i), (ARRAY['api_calls', 'storage_mb', 'seats', 'emails'])[1 + floor(4 * r(i, 25))::int],
       floor(r(i, 26) * 1000), floor(r(i, 27) * 4096) / 1024, timestamp '2024-01-01' + i * interval '31.622 s' / :scale
FROM generate_series(1, (1000000 * :scale)::int) i;
ALTER TABLE usage_records ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant_isolation ON usage_records USING (tenant_id = current_setting('app.tenant_id')::bigint);
DO $$ BEGIN CREATE ROLE saas_app; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO saas_app;

ALTER TABLE users ADD PRIMARY KEY (id);
CREATE INDEX ON users (tenant_id);
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE INDEX ON orders (tenant_id, created_at);
CREATE INDEX ON orders (user_id);
CREATE INDEX ON orders (created_at);
ALTER TABLE order_items ADD PRIMARY KEY (id);
CREATE INDEX ON order_items (order_id);
CREATE INDEX ON order_items (product_id);
CREATE INDEX ON events USING brin (occurred_at);
CREATE INDEX ON events (tenant_id, occurred_at);
CREATE INDEX ON events (user_id);
CREATE INDEX ON usage_records (tenant_id);
CREATE INDEX ON usage_records USING brin (recorded_at);

CREATE MATERIALIZED VIEW daily_revenue AS
SELECT tenant_id, (created_at AT TIME ZONE 'UTC')::date AS day, count(*) AS orders, sum(total) AS revenue
FROM orders WHERE status IN ('paid', 'shipped') GROUP BY 1, 2 WITH NO DATA;
CREATE TABLE event_rollup (day date, kind event_kind, events bigint NOT NULL, users bigint NOT NULL, PRIMARY KEY (day, kind));
