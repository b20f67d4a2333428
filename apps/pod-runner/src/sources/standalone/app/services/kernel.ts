import { join } from 'node:path';
import { hasCode } from '@caulk/env';
import { nodePrograms } from '@caulk/node';
import { backoffMs, messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { chainsOf, type Forwarding, restoreText, staleFlows, strayRules } from './rules.js';

/** A firewall's reload takes every rule with it. */
const CHECK_PERIOD_MS = 30_000;
const BACKOFF = { firstDelayMs: 1_000, maxDelayMs: CHECK_PERIOD_MS };
const TIMEOUT_MS = 10_000;
const WAIT_FOR_LOCK = ['-w', '5'];
const NOTHING: Forwarding = { routes: [], clusterIPs: [] };

/** Keeps the Services' rules in the kernel, where they outlive the agent. */
export class KernelRules {
  /** Whether the kernel may have any. */
  exist: boolean;
  /** When to call `apply` again, on the monotonic clock. */
  dueAt = Infinity;
  problem: string | undefined;
  readonly #service: Service;
  #wanted = NOTHING;
  #tried: string | undefined;
  /** Undefined while it is not known what the kernel has. */
  #applied: Forwarding | undefined;
  #isHooked = false;
  #failures = 0;

  constructor(service: Service, exist: boolean) {
    this.#service = service;
    this.exist = exist;
  }

  /** It never throws for the kernel's sake: a failure is a problem, and is tried again. */
  async apply(scope: Scope, wanted: Forwarding): Promise<void> {
    const text = restoreText(this.#service.config.agentId, wanted);
    const isEmpty = wanted.clusterIPs.length === 0;
    this.#wanted = wanted;
    if (isEmpty && !this.exist) {
      [this.dueAt, this.problem, this.#tried] = [Infinity, undefined, undefined];
      return;
    }
    if (text === this.#tried && scope.clock.monotonic() < this.dueAt) return;
    const isCheck = text === this.#tried && this.#failures === 0;
    this.#tried = text;
    try {
      if (isCheck) this.#isHooked = await this.#hasHooks(scope);
      if (isEmpty) await this.#remove(scope);
      else if (!isCheck || !this.#isHooked) await this.#install(scope, text);
      await this.#forgetFlows(scope, wanted);
      this.#failures = 0;
      this.problem = undefined;
    } catch (error) {
      scope.throwIfAborted();
      this.#isHooked = false;
      this.#failures++;
      const problem = `the Services' rules are not up to date: ${messageOf(error)}`;
      if (problem !== this.problem) this.#service.log.warn(problem);
      this.problem = problem;
    }
    const waitMs =
      this.#failures > 0
        ? backoffMs(BACKOFF, this.#failures)
        : this.exist
          ? CHECK_PERIOD_MS
          : Infinity;
    this.dueAt = scope.clock.monotonic() + waitMs;
  }

  /** None where iptables cannot be run, which `problem` tells if it matters. */
  async strays(scope: Scope): Promise<string[]> {
    const { env, config, stateDir } = this.#service;
    const file = join(stateDir, `saved-${env.random.integer(2 ** 32)}.rules`);
    try {
      await this.#run(scope, 'iptables-save', '-f', file);
      return strayRules(config.agentId, String((await env.disk.read(file)) ?? ''), this.#wanted);
    } catch {
      return [];
    } finally {
      await env.disk.remove(file);
    }
  }

  async #install(scope: Scope, text: string): Promise<void> {
    this.exist = true;
    await this.#restore(scope, text);
    if (this.#isHooked) return;
    for (const { table, chain, from } of chainsOf(this.#service.config.agentId)) {
      for (const builtIn of from) {
        if (!(await this.#has(scope, table, builtIn, chain)))
          await this.#iptables(scope, table, '-I', builtIn, '-j', chain);
      }
    }
    this.#isHooked = true;
  }

  async #remove(scope: Scope): Promise<void> {
    const { agentId } = this.#service.config;
    this.#isHooked = false;
    // Without the program, it has made no rule.
    if (
      await this.#run(scope, 'iptables', '--version').then(
        () => true,
        () => false,
      )
    ) {
      await this.#restore(scope, restoreText(agentId, NOTHING));
      for (const { table, chain, from } of chainsOf(agentId)) {
        for (const builtIn of from) {
          while (await this.#has(scope, table, builtIn, chain))
            await this.#iptables(scope, table, '-D', builtIn, '-j', chain);
        }
        await this.#iptables(scope, table, '-X', chain);
      }
    }
    scope.throwIfAborted();
    this.exist = false;
  }

  /** One of each table will do, as a flush takes a whole table. */
  async #hasHooks(scope: Scope): Promise<boolean> {
    for (const { table, chain, from } of chainsOf(this.#service.config.agentId)) {
      if (from.includes('OUTPUT') && !(await this.#has(scope, table, 'OUTPUT', chain)))
        return false;
    }
    return true;
  }

  async #forgetFlows(scope: Scope, wanted: Forwarding): Promise<void> {
    for (const { ip, port } of staleFlows(this.#applied, wanted)) {
      const flows = [
        '-p',
        'udp',
        '--orig-port-dst',
        String(port),
        ...(ip ? ['--orig-dst', ip] : []),
      ];
      await this.#run(scope, 'conntrack', '-D', ...flows).catch((error: unknown) => {
        if (!messageOf(error).includes(' 0 flow entries')) throw error;
      });
    }
    this.#applied = wanted;
  }

  async #restore(scope: Scope, text: string): Promise<void> {
    const { env, stateDir } = this.#service;
    const file = join(stateDir, 'services.rules');
    await env.disk.write(file, text);
    await this.#run(scope, 'iptables-restore', ...WAIT_FOR_LOCK, '--noflush', file).finally(() =>
      env.disk.remove(file),
    );
  }

  #has(scope: Scope, table: string, from: string, chain: string): Promise<boolean> {
    return this.#iptables(scope, table, '-C', from, '-j', chain).then(
      () => true,
      (error: unknown) => {
        // 1 is for no such rule, and 2 for no such chain.
        if (hasCode(error, '1', '2')) return false;
        throw error;
      },
    );
  }

  #iptables(scope: Scope, table: string, ...args: string[]): Promise<string> {
    return this.#run(scope, 'iptables', ...WAIT_FOR_LOCK, '-t', table, ...args);
  }

  /** The node's own, since the rules must be in the tables that it uses. */
  #run(scope: Scope, program: string, ...args: string[]): Promise<string> {
    const { env, config } = this.#service;
    return nodePrograms(env.programs, config.hostRoot, 'chroot').run(
      scope,
      program,
      args,
      TIMEOUT_MS,
    );
  }
}
