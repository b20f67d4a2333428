import { EventEmitter } from 'node:events';
import type { Scope } from '@caulk/scope';
import type { Link } from './link.js';

/** Knows when a service has started or reconnected. */
export class Peers {
  readonly #link: Link;
  readonly #returns = new EventEmitter().setMaxListeners(0);
  #announced = false;

  constructor(link: Link) {
    this.#link = link;
    link.subscribe(link.scope, link.subjects.hello(), ({ subject, data }) => {
      this.#returns.emit(subject, Buffer.from(data).toString());
    });
    link.scope.on(link, 'up', () => {
      if (this.#announced) this.announce();
    });
  }

  announce(): void {
    const { subjects, name, epoch } = this.#link;
    this.#announced = true;
    this.#link.publish(subjects.hello(name), Buffer.from(epoch));
  }

  onHello(scope: Scope, owner: string, listener: (epoch: string) => void): void {
    scope.on(this.#returns, this.#link.subjects.hello(owner), listener);
  }

  /** Also fires when this side has reconnected, since a hello may have been missed meanwhile. */
  onReturn(scope: Scope, owner: string, listener: () => void): void {
    this.onHello(scope, owner, () => listener());
    scope.on(this.#link, 'up', listener);
  }
}
