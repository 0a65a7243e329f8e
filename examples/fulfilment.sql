CREATE TABLE stock (
    sku      text    PRIMARY KEY,
    quantity integer NOT NULL CHECK (quantity >= 0)
);
INSERT INTO stock VALUES ('book', 100), ('piano', 0);

-- An order leaves 'waiting' once, under its row lock, and no other state is ever left.
CREATE TABLE orders (
    order_id text        PRIMARY KEY,
    sku      text        NOT NULL,
    deadline timestamptz NOT NULL,
    state    text        NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'ready', 'unknown_sku', 'timed_out'))
);
CREATE INDEX ON orders (deadline) WHERE state = 'waiting';
