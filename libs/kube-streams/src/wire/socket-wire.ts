import type { Duplex } from 'node:stream';
import type { Scope } from '@caulk/scope';
import { CLIENT_GONE } from '../ending.js';
import { Wire, type WireOptions } from './wire.js';

/** A wire straight on a socket. Its maker feeds it, through `receive`. */
export class SocketWire extends Wire {
  constructor(scope: Scope, socket: Duplex, options: WireOptions) {
    super(scope, socket, options);
    void this.closed.then(() => this.end(CLIENT_GONE));
  }

  protected get writable(): boolean {
    return this.socket.writable;
  }

  protected frame(_buffer: Buffer, at: number): number {
    return at;
  }

  protected setReading(reading: boolean): void {
    if (reading) this.socket.resume();
    else this.socket.pause();
  }

  protected finish(): void {
    this.socket.end();
  }
}
