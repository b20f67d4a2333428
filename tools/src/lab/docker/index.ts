export { importBaseImages } from './base-images.js';
export { DOCKER_PROGRAMS, startDocker } from './engine.js';
