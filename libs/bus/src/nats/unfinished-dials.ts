import { NodeTransport } from 'nats/lib/src/node_transport.js';

/** The parts of the transport that its declarations leave out or type loosely. */
interface Transport {
  connected: boolean;
  options: { ownDial?: () => Promise<{ destroy(): void }> };
  socket?: { destroy(): void };
  close: (this: Transport, error?: Error) => Promise<void>;
  dial: (this: Transport, server: unknown) => Promise<{ destroy(): void }>;
}

let mended = false;

/**
 * nats 2 forgets the socket of a dial that it gives up before the server's greeting, so a frozen
 * broker would cost one socket for each try. It has no hook for its transport, hence this patch,
 * which also lets a connection bring its own dial.
 */
export function closeUnfinishedDials(): void {
  if (mended) return;
  mended = true;
  const prototype = NodeTransport.prototype as unknown as Transport;
  const { close, dial } = prototype;
  const givenUp = new WeakSet<Transport>();
  prototype.close = function (error) {
    givenUp.add(this);
    if (!this.connected) this.socket?.destroy();
    return close.call(this, error);
  };
  prototype.dial = async function (server) {
    const socket = await (this.options.ownDial?.() ?? dial.call(this, server));
    if (!givenUp.has(this)) return socket;
    socket.destroy();
    throw new Error('the dial was given up');
  };
}
