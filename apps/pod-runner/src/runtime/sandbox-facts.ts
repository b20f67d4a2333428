import type { Runtime } from '@caulk/cri';
import { Gate, type Scope } from '@caulk/scope';
import * as z from 'zod';

const CALLS_AT_ONCE = 4;
/** For all sandboxes together. Those that are left are asked about the next time. */
const TIMEOUT_MS = 3_000;

const verboseInfo = z.object({ image: z.string() });

export interface SandboxFacts {
  /** Empty if the runtime does not say. */
  image: string;
  /** In milliseconds since 1970. */
  createdAt: number;
}

/** Asks only about those that `earlier` lacks. One that the runtime does not answer for is left out. */
export async function askSandboxFacts(
  parent: Scope,
  runtime: Runtime,
  ids: readonly string[],
  earlier: ReadonlyMap<string, SandboxFacts>,
): Promise<Map<string, SandboxFacts>> {
  await using scope = parent.child('sandbox-facts');
  scope.after(TIMEOUT_MS, () => scope.end());
  const gate = new Gate(CALLS_AT_ONCE);
  const ask = async (podSandboxId: string): Promise<SandboxFacts> => {
    await using turn = scope.child('turn');
    await gate.enter(turn);
    const { status, info } = await runtime.call(
      'podSandboxStatus',
      { podSandboxId, verbose: true },
      { signal: turn.signal },
    );
    return {
      image: verboseInfo.safeParse(JSON.parse(info.info ?? 'null')).data?.image ?? '',
      createdAt: Number((status?.createdAt ?? 0n) / 1_000_000n),
    };
  };
  const facts = new Map<string, SandboxFacts>();
  await Promise.allSettled(
    ids.map(async (id) => facts.set(id, earlier.get(id) ?? (await ask(id)))),
  );
  return facts;
}
