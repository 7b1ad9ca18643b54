package server

// headerBytes is an upper bound for the size prefix and the response header of a reply.
const headerBytes = 16

// chargeBuild replaces any earlier build charge for the next reply with c.
func (o *Output) chargeBuild(c charge) error {
	if c.bytes <= unchargedBytes {
		return nil
	}
	o.conn.account.release(&o.building)
	err := o.acquire(c)
	if err == nil {
		o.building = c
	}
	return err
}

// reserveReply flushes the earlier replies, and then charges and allocates a buffer for the next one.
func (o *Output) reserveReply(bytes int) error {
	bytes += headerBytes
	// A short reply needs no reservation. Neither does an ordinary reply to another broker: it must not
	// wait behind clients, so updateCharge charges it to the replication share once it is encoded.
	if bytes <= unchargedReplyBytes ||
		bytes <= largeRequest && o.conn.account.shareFor(replyShare) == replicationShare {
		return nil
	}
	if err := o.Flush(); err != nil {
		return err
	}
	c := charge{share: replyShare, bytes: int64(bufferSize(bytes))}
	if err := o.acquire(c); err != nil {
		return err
	}
	o.charged = c
	o.buffer = takeBuffer(bytes)
	return nil
}

// acquire makes a charge on the goroutine that owns the output. If it has to wait, it first flushes the
// earlier replies.
func (o *Output) acquire(c charge) error {
	account := o.conn.account
	if account.tryAcquire(c) {
		return nil
	}
	if o.Flush() != nil {
		return errClientGone
	}
	if !account.acquire(o.conn.ctx, c) {
		return errClientGone
	}
	return nil
}
