package api

// controllerCall serves the private protocol.ControllerKey.
func controllerCall(c *call, request []byte) ([]byte, error) {
	return c.Controller.Serve(c.ctx, request)
}

// lagCall serves the private protocol.LagKey.
func (b *BrokerHandler) lagCall(c *call, request []byte) ([]byte, error) {
	return b.Lag.Serve(c.ctx, request)
}
