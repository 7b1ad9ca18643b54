package server

// headerBytes is the most that a reply has before its body.
const headerBytes = 16

func (o *Output) build(c charge) error {
	if c.bytes <= freeBytes {
		return nil
	}
	o.conn.account.give(&o.building)
	err := o.take(c)
	if err == nil {
		o.building = c
	}
	return err
}

func (o *Output) makeRoom(bytes int) error {
	bytes += headerBytes
	// Other brokers' ordinary replies are charged to their reserve afterwards.
	if bytes <= freeReplyBytes || bytes <= largeRequest && o.conn.account.shareFor(replyShare) == replicationShare {
		return nil
	}
	if err := o.Flush(); err != nil {
		return err
	}
	c := charge{share: replyShare, bytes: int64(bufferSize(bytes))}
	if err := o.take(c); err != nil {
		return err
	}
	o.charged, o.buffer = c, takeBuffer(bytes)
	return nil
}

// take makes a charge for whoever owns the output, and sends the earlier replies if that has to wait.
func (o *Output) take(c charge) error {
	account := o.conn.account
	if account.try(c) || o.Flush() == nil && account.wait(o.conn.ctx, c) {
		return nil
	}
	return errGone
}
