import { messageOf, type Scope, Wakeup } from '@caulk/scope';

/** Long enough for the Node authorizer to learn of a pod that has just been bound. */
const PATIENCE_MS = 3_000;

/** Lets a request wait briefly for a watch's first list, and tells it why none has come. */
export class FirstList {
  readonly #arrival = new Wakeup();
  #arrived = false;
  #failure: unknown;

  readonly noteHealth = (failure: unknown): void => {
    this.#failure = failure;
  };

  arrived(): void {
    this.#arrived = true;
    this.#arrival.notify();
  }

  async wait(scope: Scope): Promise<void> {
    if (this.#arrived || (await this.#arrival.wait(scope, PATIENCE_MS))) return;
    throw new Error(messageOf(this.#failure ?? 'the API server has not answered yet'));
  }
}
