package node

import (
	"context"
	"errors"
	"time"
)

// catchUpLimit is how long a stopping broker's followers get in all, first for handovers and then to
// copy the last records. Without a quorum there are no handovers, and all of it is for copying.
const catchUpLimit = 12 * time.Second

// A stopMode is one of the ways in which a node stops.
type stopMode uint8

const (
	// stopAfterHandover moves the leadership of the node's partitions and of the quorum to other nodes, and
	// then stops as stopWithoutHandover does. The handover takes at most 25 s, within the 30 s that
	// orchestrators usually allow.
	stopAfterHandover stopMode = iota
	// stopWithoutHandover tells nobody, but flushes the logs and marks the stop as clean.
	stopWithoutHandover
	// stopAsCrash tells nobody, and leaves the next start to find an unclean stop.
	stopAsCrash
)

// Close hands the node's work to others, flushes the logs and stops. It returns why the node
// stopped by itself, if it did.
func (n *Node) Close() error {
	if n.Config.ControlledShutdown {
		return n.stop(stopAfterHandover, nil)
	}
	return n.stop(stopWithoutHandover, nil)
}

// Abort stops the node as a crash would: nobody is told, and the stop is not marked as clean.
func (n *Node) Abort() { _ = n.stop(stopAsCrash, nil) }

// stopOnFailure stops the node if its controller part fails, as when the cluster no longer accepts the node
// or the metadata store fails.
func (n *Node) stopOnFailure() {
	select {
	case <-n.controller.Failed():
		_ = n.stop(stopWithoutHandover, n.controllerFailure()) // Close reports it
	case <-n.stopped:
	}
}

// stop does its work once. A later call waits for the first.
func (n *Node) stop(how stopMode, cause error) error {
	alreadyStopping := n.stopping.Swap(true)
	if alreadyStopping {
		<-n.stopped
		return n.err
	}
	defer close(n.stopped)
	if how == stopAfterHandover {
		n.handOver()
	}
	n.err = errors.Join(cause, n.closeParts(how))
	return n.err
}

func (n *Node) handOver() {
	ctx := context.Background()
	if n.broker != nil {
		client := n.broker.ControllerClient
		catchingUp, cancel := context.WithTimeout(ctx, catchUpLimit)
		defer cancel()
		if err := client.HandOverAll(ctx); err != nil {
			n.Logger.Info("not every partition was handed over, and the others now refuse writes", "err", err)
		}
		if err := client.Leave(ctx, n.broker.Replicas.StopAppends(catchingUp)); err != nil {
			n.Logger.Warn("stopping without handing over first", "err", err)
		}
	}
	n.controller.TransferLeadership(ctx)
}

// closeParts closes what has been started, the users of a part before the part.
func (n *Node) closeParts(how stopMode) error {
	var errs []error
	if n.broker != nil {
		errs = append(errs, n.broker.close(how))
	}
	for _, s := range n.controllerServers {
		s.Close()
	}
	if n.access.Audit != nil {
		n.access.Audit.Close()
	}
	for _, l := range n.listeners {
		l.socket.Close() // its server has closed it already, unless the start failed before there was one
	}
	if n.controller != nil {
		errs = append(errs, n.controller.Close())
	}
	if n.dirs != nil {
		errs = append(errs, n.dirs.Close())
	}
	n.closeSecurity()
	if n.metricsPort != nil {
		n.metricsPort.close()
	}
	return errors.Join(errs...)
}
