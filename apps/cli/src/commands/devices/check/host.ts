import { realEnv } from '@caulk/env/real';
import { serveKubeletSocket } from '@caulk/plugin-client';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';

const MAX_RESOURCES = 100;

type RegisterRequest = Parameters<Parameters<typeof serveKubeletSocket>[3]>[0];

/** A Register call that waits for its answer. */
export interface Call {
  request: RegisterRequest;
  /** Answers with the outcome of `work`, and returns it. */
  answer: <T>(work: Promise<T>) => Promise<T>;
}

/** One life of a stand-in for `kubelet.sock`. A repeated Register call is just accepted. */
export class Host {
  /** The first call for each resource, in order of arrival. */
  readonly calls: Call[] = [];
  readonly called = new Wakeup();

  /** With `only`, the calls for other resources are just accepted too. */
  static async serve(scope: Scope, directory: string, only?: ReadonlySet<string>): Promise<Host> {
    const host = new Host();
    await serveKubeletSocket(scope, realEnv, directory, async (request, call) => {
      if (only?.has(request.resourceName) ?? true) await host.#register(request, call);
    });
    return host;
  }

  /** The first call, or the first for `resource`. */
  async callFor(scope: Scope, resource?: string): Promise<Call> {
    for (;;) {
      const found = this.calls.find(
        ({ request }) => request.resourceName === (resource ?? request.resourceName),
      );
      if (found) return found;
      await this.called.wait(scope, NO_DEADLINE);
    }
  }

  async #register(request: RegisterRequest, call: Scope): Promise<void> {
    if (this.calls.some((each) => each.request.resourceName === request.resourceName)) return;
    if (this.calls.length === MAX_RESOURCES)
      throw new Error(`the check takes ${MAX_RESOURCES} resources at most`);
    const answered = new Promise<void>((resolve) => call.onAbort(resolve));
    const verdict = new Promise((settle) => {
      const answer: Call['answer'] = (work) => {
        settle(work);
        // The plugin hears the verdict before the check goes on, or ends.
        return work.finally(() => answered);
      };
      this.calls.push({ request, answer });
    });
    this.called.notify();
    await call.wait(verdict, NO_DEADLINE);
  }
}
