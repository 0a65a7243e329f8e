CREATE TABLE payments (
    order_id text    PRIMARY KEY,
    sku      text    NOT NULL,
    cents    integer NOT NULL CHECK (cents > 0),
    state    text    NOT NULL DEFAULT 'paid' CHECK (state IN ('paid', 'dispatched', 'refunded'))
);

-- Money in and out. Only the inbox keeps a repeated message from refunding twice.
CREATE TABLE ledger (
    order_id text    NOT NULL REFERENCES payments,
    cents    integer NOT NULL
);
