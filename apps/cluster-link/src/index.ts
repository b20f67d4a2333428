import type { Env } from '@caulk/env';
import type { Scope } from '@caulk/scope';
import { type Config, Gauge, startService } from '@caulk/service';
import { serveClaims } from './claims/index.js';
import { clientOptionsOf } from './client-options.js';
import type { Context } from './context.js';
import { EventRecorder } from './events/recorder.js';
import { reportLifecycle } from './events/reasons.js';
import { connectToCluster } from './identity/index.js';
import { keepServingCertificate } from './identity/serving.js';
import { keepLease } from './node/lease.js';
import { NodeKeeper } from './node/keeper.js';
import { answerPodCertificates } from './objects/pod-certificates.js';
import { answerAdmission } from './pods/admission.js';
import { BoundPods } from './pods/bound-pods.js';
import { PodReporter } from './pods/reporter.js';
import { answerReviews } from './reviews.js';
import { answerObjects } from './objects/referenced.js';
import { answerServices } from './objects/services.js';
import { answerTokens } from './objects/tokens.js';
import { serveStorage } from './storage/index.js';

/** Resolves without waiting for the API server, which may be one of this node's static pods. */
export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'cluster-link', config, env, async (service) => {
    const api = await connectToCluster(service, clientOptionsOf(service));
    const context: Context = { ...service, api };
    const pods = new BoundPods(context);
    const node = new NodeKeeper(context, () => reporter.runnerProblem());
    const reporter: PodReporter = new PodReporter(context, pods, node);
    const events = new EventRecorder(context, pods);
    keepLease(context, node);
    if (config.serverTlsBootstrap) keepServingCertificate(context, node);
    reportLifecycle(context, pods, node, events);
    answerAdmission(context, pods, node);
    answerObjects(context, pods);
    answerTokens(context, pods);
    answerPodCertificates(context, pods, node);
    answerServices(context);
    answerReviews(context);
    serveStorage(context, pods, node);
    serveClaims(context, pods);
    showReachability(context);
  });
}

function showReachability(context: Context): void {
  const { api, scope, metrics } = context;
  context.addProblems(scope, () => (api.failure ? [`${api.failure}; pods go on running`] : []));
  new Gauge({
    name: 'caulk_api_server_reachable',
    help: 'Whether the API server answered the last call.',
    registers: [metrics],
    collect() {
      this.set(api.failure ? 0 : 1);
    },
  });
}
