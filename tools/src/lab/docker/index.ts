export { type BaseImages, importBaseImages } from './base-images.js';
export { DOCKER_PROGRAMS, type LabDocker, startDocker } from './engine.js';
