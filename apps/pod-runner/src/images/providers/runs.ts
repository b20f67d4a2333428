import { Gate, NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import { Counter, Histogram, type Service } from '@caulk/service';
import { AnswerCache, digestOf, type Question } from './cache.js';
import { type Answer, decodeResponse, encodeRequest } from './protocol.js';

const TIMEOUT_MS = 60_000;
/** Of one provider. A cloud's takes tens of MB, and a node that boots asks for every image at once. */
const MAX_AT_ONCE = 4;

interface Run {
  answer: Promise<Answer>;
  /** The run ends with the last of them. */
  askers: ScopedMap<Scope, undefined>;
}

/** Runs providers' programs, unless the cache or a run that is under way has the answer. */
export class ProviderRuns {
  readonly #service: Service;
  readonly #cache: AnswerCache;
  readonly #runs = new ScopedMap<string, Run>();
  /** By the provider's name. */
  readonly #gates = new Map<string, Gate>();
  readonly #errors: Counter;
  readonly #durations: Histogram;

  constructor(service: Service) {
    this.#service = service;
    this.#cache = new AnswerCache(service.scope);
    const common = { labelNames: ['plugin_name'], registers: [service.metrics] };
    this.#errors = new Counter({
      name: 'kubelet_credential_provider_plugin_errors_total',
      help: 'Runs of a credential provider that gave no answer.',
      ...common,
    });
    this.#durations = new Histogram({
      name: 'kubelet_credential_provider_plugin_duration',
      help: 'How long a credential provider ran, in seconds.',
      ...common,
    });
  }

  async ask(owner: Scope, question: Question): Promise<Answer> {
    const cached = this.#cache.find(question);
    if (cached) return cached;
    await using asker = owner.child('ask-provider', question.provider.name);
    asker.throwIfAborted();
    const key = digestOf(question);
    const { askers, answer } = this.#runs.get(key) ?? this.#begin(key, question);
    askers.set(asker, asker, undefined);
    // The run has the deadlines.
    return await asker.wait(answer, NO_DEADLINE);
  }

  #begin(key: string, question: Question): Run {
    const scope = this.#service.scope.child('credential-provider', question.provider.name);
    const askers = new ScopedMap<Scope, undefined>(() => askers.size === 0 && scope.end());
    const run = { askers, answer: this.#run(scope, question) };
    this.#runs.set(scope, key, run);
    const end = (): void => scope.end();
    run.answer.then(end, end);
    return run;
  }

  async #run(scope: Scope, question: Question): Promise<Answer> {
    const { provider, image, account } = question;
    const gate = this.#gates.get(provider.name) ?? new Gate(MAX_AT_ONCE);
    this.#gates.set(provider.name, gate);
    await scope.wait(gate.enter(scope), TIMEOUT_MS, 'its earlier runs to end');
    // One of those may have answered for the whole registry.
    const cached = this.#cache.find(question);
    if (cached) return cached;
    const labels = { plugin_name: provider.name };
    const startedAt = scope.clock.monotonic();
    try {
      const output = await this.#service.env.execPlugin(scope, {
        program: provider.program,
        args: provider.args,
        variables: Object.fromEntries(provider.env.map(({ name, value }) => [name, value ?? ''])),
        input: encodeRequest(provider, image, account),
        timeoutMs: TIMEOUT_MS,
      });
      const answer = decodeResponse(provider, output, account);
      this.#cache.keep(question, answer);
      return answer;
    } catch (error) {
      if (!scope.aborted) this.#errors.inc(labels);
      throw error;
    } finally {
      this.#durations.observe(labels, (scope.clock.monotonic() - startedAt) / 1000);
    }
  }
}
