/* The few types of OpenGL, EGL and VDPAU that CUDA's interoperability headers name. Only their sizes matter. */
#pragma once
typedef unsigned GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int EGLint, VdpGetProcAddress(void);
typedef void *EGLImageKHR, *EGLStreamKHR, *EGLSyncKHR;
