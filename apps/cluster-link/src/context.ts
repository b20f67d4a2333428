import type { KubeClient } from '@caulk/kube-api';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

export interface Context extends Service {
  readonly api: KubeClient;
}

/**
 * For a job that is tried again until it works. The returned function takes each failure, and
 * `undefined` for a success. The last failure is one of the service's problems while `owner` lasts.
 */
export function troubleOf(context: Context, owner: Scope, job: string): (error: unknown) => void {
  let problem: string | undefined;
  // With the server away every job fails, and that is said once for all of them.
  const serverIsAway = (): boolean => context.api.failure !== undefined;
  context.addProblems(owner, () => (problem && !serverIsAway() ? [problem] : []));
  return (error) => {
    const known = problem;
    problem = error === undefined ? undefined : `cannot ${job}: ${messageOf(error)}`;
    if (problem && problem !== known) context.log[serverIsAway() ? 'debug' : 'warn'](problem);
  };
}
