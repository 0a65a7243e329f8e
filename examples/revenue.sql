CREATE TABLE revenue (
    sku   text   PRIMARY KEY,
    cents bigint NOT NULL
);

-- The offset of the next message that this consumer has to read from its stream.
CREATE TABLE revenue_offset (next bigint NOT NULL);
INSERT INTO revenue_offset VALUES (0);
